"""What a run will cost, found before it starts, and each stage's schedule within the budget."""
