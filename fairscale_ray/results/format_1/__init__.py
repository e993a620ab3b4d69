"""Opening an output folder of 0.1.0. Nothing else knows how that version drew splits or named results."""
