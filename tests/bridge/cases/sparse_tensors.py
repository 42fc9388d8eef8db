import copy

import torch
from expectations import matches, on_card
from torch import nn


def make_adjacency():
    return torch.sparse_coo_tensor([[0, 1, 2, 2], [1, 0, 2, 2]], [1.0, 2.0, 3.0, 4.0], (3, 3))


def check_sparse_tensors_move_and_report_the_gpu():
    adjacency = make_adjacency()
    moved = adjacency.cuda()
    assert moved.is_cuda and moved.is_sparse and "cuda:0" in repr(moved)
    matches(moved.coalesce().values(), adjacency.coalesce().values())
    matches((moved * 2 + moved.t()).to_dense(), (adjacency * 2 + adjacency.t()).to_dense())
    matches(adjacency.to_dense().cuda().to_sparse().to_dense(), adjacency.to_dense())
    built = torch.sparse_coo_tensor(moved._indices(), moved._values(), (3, 3), device="cuda")
    assert torch.equal(built.cpu().to_dense(), adjacency.to_dense())


def check_graph_convolution_has_the_cpus_gradient():
    for adjacency in (make_adjacency(), make_adjacency().to_sparse_csr()):
        features = torch.randn(3, 2, requires_grad=True)
        on_device = features.detach().cuda().requires_grad_()
        for multiply in (torch.mm, torch.sparse.mm):
            multiply(adjacency, features).square().sum().backward()
            multiply(adjacency.cuda(), on_device).square().sum().backward()
            matches(on_device.grad, features.grad)


def check_embeddings_with_sparse_gradients():
    for layer in (nn.Embedding(5, 2, sparse=True), nn.EmbeddingBag(5, 2, sparse=True)):
        on_device = copy.deepcopy(layer).cuda()
        for model in (layer, on_device):
            for optimizer in (torch.optim.SGD, torch.optim.SparseAdam):
                model(torch.tensor([[1, 3, 1]], device=model.weight.device)).square().sum().backward()
                optimizer(model.parameters(), lr=0.1).step()
        assert on_device.weight.grad.is_sparse and on_card(on_device.weight.grad)
        matches(on_device.weight, layer.weight)
