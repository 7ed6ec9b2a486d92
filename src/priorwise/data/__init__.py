"""Files and frames in; a formula becomes a design and its rows."""
