"""From pair times to local trees, and stage 3, which dates their nodes."""
