"""How steps are computed: recorded tapes that replay without framework overhead, and Adam."""

__all__: list[str] = []
