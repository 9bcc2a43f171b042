"""`search`, with the heuristics and relaxations that it uses; and the paper's `padm`."""
