"""What every operator is made with: plans, their tensors, shapes and dtype promotion."""
