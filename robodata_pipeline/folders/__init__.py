"""Where output lies, behind one interface. `opening.open_folder` is the way in."""
