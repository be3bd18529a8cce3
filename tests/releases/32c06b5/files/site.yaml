scheduler: local
queue: local
interface: lo
cores_per_node: 1
