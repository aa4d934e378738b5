"""Train game and simulation agents from a YAML file."""

__all__: list[str] = []
