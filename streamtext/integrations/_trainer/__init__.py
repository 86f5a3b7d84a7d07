"""The parts of the transformers `Trainer` that takes pipes."""
