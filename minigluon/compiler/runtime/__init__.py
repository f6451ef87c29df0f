"""Programs: typed graphs with their cached plans and derivatives."""
