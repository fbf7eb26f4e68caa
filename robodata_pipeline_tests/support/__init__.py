"""Writers of inputs and readers of outputs that share no code with the product."""
