"""A store, or a selection of one, as SOURCE. It is read only through its storage."""
