"""Compares what a release gave with what the current code gives. Additions are not losses."""

# The keys of these objects are data, such as the names of packages or files. Only their values have a shape.
MAPPINGS = {
    "changes",
    "digests",
    "env",
    "facts",
    "fields",
    "files",
    "incoming",
    "indexes",
    "masks",
    "old_digests",
    "packages",
    "variables",
}


def describe_shape(value, path="$"):
    """Return the set of (path, type) pairs in a JSON value. The items of a list share one path."""
    shape = {(path, "key")}
    if isinstance(value, dict):
        shape.add((path, "object"))
        keys_are_data = path.rpartition(".")[2] in MAPPINGS or path.startswith("$.details.")
        for key, item in value.items():
            name = "*" if keys_are_data else key
            shape |= describe_shape(item, f"{path}.{name}")
    elif isinstance(value, list):
        shape.add((path, "list"))
        for item in value:
            shape |= describe_shape(item, f"{path}[]")
    elif isinstance(value, bool):
        shape.add((path, "boolean"))
    elif isinstance(value, int):
        shape |= {(path, "number"), (path, "integer")}
    elif isinstance(value, float):
        shape.add((path, "number"))
    elif isinstance(value, str):
        shape.add((path, "string"))
    return shape


def find_lost_keys(released, current):
    """Return the paths and types that the released JSON has and the current JSON lacks."""
    return sorted(describe_shape(released) - describe_shape(current))


def find_lost_values(released, current, path="$"):
    """Return a line for each released value that is gone or different. The order of a list is ignored."""
    losses = []
    if isinstance(released, dict) and isinstance(current, dict):
        for key, value in released.items():
            if key in current:
                losses += find_lost_values(value, current[key], f"{path}.{key}")
            else:
                losses.append(f"{path}.{key} is gone")
    elif isinstance(released, list) and isinstance(current, list):
        for item in released:
            if all(find_lost_values(item, other) for other in current):
                losses.append(f"{path} lacks {item!r}")
    elif released != current:
        losses.append(f"{path} was {released!r}, and is {current!r}")
    return losses
