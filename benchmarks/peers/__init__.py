"""The other tools, set up as a careful user of each would."""
