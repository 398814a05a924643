"""From a source's identities to a release's labels: those in file names, the classes that splits must agree in,
and warnings where a label will not be what the user expects. The same for every source."""
