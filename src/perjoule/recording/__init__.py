"""What the trainers, `track` and `measure` share: one rank's record, its energy, its status and its power limit."""
