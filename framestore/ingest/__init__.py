"""Videos to a store: discover, label, probe, plan, decode, commit."""
