"""One HDF5 reader, with presets for RoboSet, ALOHA, robomimic and LIBERO."""
