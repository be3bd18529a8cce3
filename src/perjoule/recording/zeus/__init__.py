"""Zeus inside one job: its variables, its files, and the search for a power limit."""
