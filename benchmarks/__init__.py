"""Long runs that compare Tiltyard with its peers. See docs/performance.md."""
