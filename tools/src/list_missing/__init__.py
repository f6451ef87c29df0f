"""Lists the public names of MXNet that minigluon lacks, for the migration page."""
