"""How steps are computed: recorded tapes that replay without framework overhead, and Adam."""
