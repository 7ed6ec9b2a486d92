"""Group effects: as columns where the levels are few, and level by level where they are many."""
