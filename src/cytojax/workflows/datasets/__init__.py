"""Files and their labels, as the examples that each kind of network is trained and scored on."""
