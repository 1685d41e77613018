"""How large a user's files may be. Each limit is far above real use."""

MIB = 2**20

MAX_YAML_BYTES = 1 * MIB
MAX_TASK_FILE_BYTES = 256 * MIB
MAX_NESTING = 64
# These two count an alias as all that it stands for.
MAX_YAML_VALUES = 50_000
MAX_YAML_CHARACTERS = 4_000_000

TOO_DEEP = f"values are nested more than {MAX_NESTING} levels deep, which is the limit"
