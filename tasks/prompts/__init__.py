"""Templates: where they come from (`library`) and how rows become text (`renderer`)."""
