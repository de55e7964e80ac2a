"""The papers' methods and their comparison. The core offers them two hooks: ranking and refining."""
