"""One HDF5 reader, with a preset for each layout that labs use."""
