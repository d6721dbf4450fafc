"""What every other package stands on. Import from its modules:

- `engine`: the C++ extension, and the context that each call needs.
- `arguments`: checks that turn what users pass into what the engine takes.
- `devices`, `group`: GPUs, and the other ranks of a job.
- `rows`: tensors as the engine's matrices.
- `records`: the JSON that khop stores, and its format versions.
- `files`, `sharing`, `queue`: writing folders, and sending tensors to other processes.
"""
