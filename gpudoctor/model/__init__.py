"""The values that pass between layers. They do no I/O."""
