"""Replaying the network as CUDA graphs, which spares the host a thousand launches an image."""

from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from panoptic_comp.ops.host_reads import HostReads

# Further shapes run without a graph, so that memory stays bounded and nothing is captured twice.
_MAX_GRAPHS, _MAX_OUTPUT_BYTES = 64, 2**31
# What every module holds for torch's own use. The hooks are looked at apart.
_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: tuple[Tensor, ...]
    outputs: dict[str, Tensor]


class CudaGraphs:
    """A shape is captured the second time that it is seen. All graphs share their memory.

    A graph has the network's weights and settings built in, so all are dropped when any of those
    change. A network with forward hooks runs without graphs, since a replay would skip the hooks.
    So does one that waits for the host, as a user's own head may: it cannot be captured.
    """

    def __init__(self) -> None:
        self.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return CudaGraphs, ()  # a copy of the model starts without graphs

    def __len__(self) -> int:
        return len(self._graphs)

    def clear(self) -> None:
        self._graphs: dict[Any, _Graph] = {}
        self._seen: Counter[Any] = Counter()
        self._state: list[Any] | None = None
        self._reads_on_host = False
        # The graphs read these tensors' memory, which must not be freed while they can be replayed.
        self._held: list[Any] = []

    def __call__(self, network: nn.Module, *inputs: Tensor) -> dict[str, Tensor]:
        key = (torch.is_autocast_enabled(), *((x.shape, x.dtype, x.device) for x in inputs))
        with torch.cuda.device(inputs[0].device):
            # The network is looked over after the replay has started, while the GPU is busy.
            outputs = self._replay(key, inputs) if key in self._graphs else None
            if (state := _state_of(network)) != self._state:
                self.clear()
                self._state, outputs = state, None
            if outputs is not None:
                return outputs
            self._seen[key] += 1
            if state is None or self._seen[key] < 2 or self._reads_on_host or self._is_full():
                return network(*inputs)
            with HostReads() as count:
                outputs = network(*inputs)
            if count.host_reads:
                self._reads_on_host = True
                return outputs
            self._capture(key, network, inputs)
            return self._replay(key, inputs)

    def _replay(self, key: Any, inputs: tuple[Tensor, ...]) -> dict[str, Tensor]:
        graph, static_inputs, outputs = self._graphs[key]
        for static, given in zip(static_inputs, inputs, strict=True):
            static.copy_(given)
        graph.replay()
        return {name: output.clone() for name, output in outputs.items()}

    def _capture(self, key: Any, network: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if not self._graphs:
            self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        with torch.inference_mode(False), torch.no_grad():
            graph, static_inputs = torch.cuda.CUDAGraph(), tuple(x.clone() for x in inputs)
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                network(*static_inputs)  # libraries set themselves up for each new stream
                self._stream.synchronize()
                # Other threads, such as a loader's, may go on using the GPU meanwhile.
                graph.capture_begin(self._pool, capture_error_mode="thread_local")
                try:
                    outputs = network(*static_inputs)
                finally:
                    graph.capture_end()
        self._graphs[key] = _Graph(graph, static_inputs, outputs)
        self._held += [t.detach() for t in (*network.parameters(), *network.buffers())]
        self._held += [getattr(module, "folded", None) for module in network.modules()]

    def _is_full(self) -> bool:
        size = sum(x.nbytes for graph in self._graphs.values() for x in graph.outputs.values())
        return len(self._graphs) >= _MAX_GRAPHS or size >= _MAX_OUTPUT_BYTES


def _state_of(network: nn.Module) -> list[Any] | None:
    """What a graph would have built in, or None if the network has forward hooks."""
    state: list[Any] = []
    modules = [network]
    for module in modules:
        if module._forward_hooks or module._forward_pre_hooks:
            return None
        modules += [child for child in module._modules.values() if child is not None]
        state.append(type(module))
        for tensors in (module._parameters, module._buffers):
            state += [(t.data_ptr(), t._version) for t in tensors.values() if t is not None]
        attributes = vars(module)
        state += [
            id(value) if isinstance(value := attributes[name], Tensor) else value
            for name in sorted(attributes.keys() - _BOOKKEEPING - {"folded", "_folded_for"})
        ]
    return state
