"""shardfeed beside its peers, in one run on one machine. `make bench` runs them all, `make bench ONLY=faces` one.
docs/performance.md has the method and the current figures."""
