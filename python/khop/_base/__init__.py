"""What every other package stands on. Import from its modules:

- `engine`: the C++ extension, and the context that each call needs.
- `arguments`: checks that turn what users pass into what the engine takes.
- `devices`, `group`: GPUs, and the other ranks of a job.
- `rows`: tensors as the engine's matrices.
- `records`, `checksums`: the JSON that khop stores, its format versions, and finding damage.
- `folders`, `files`: replacing a folder in one step, and tensors as files.
- `sharing`, `queue`: sending tensors to other processes.
"""
