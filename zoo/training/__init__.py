"""What a step needs besides the model: optimisers, memory, processes and inference."""
