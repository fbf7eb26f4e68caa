"""Operations on a whole dataset: build, status, verify, gc and mixtures."""
