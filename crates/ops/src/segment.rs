//! Runs the backward pass of one piece of a model, as activation checkpointing needs.

use burn::{
    backend::{Autodiff, Backend, DispatchKindConversion, DispatchTensor, Flex},
    tensor::{Gradients, Tensor},
};

use crate::{Operation, autodiff};

/// As `output.backward()`, given the gradient of the loss with respect to `output`.
pub fn backward_from(output: Tensor<2>, gradient: Tensor<2>) -> Gradients {
    backward_from_all([output], [gradient])
}

/// As [`backward_from`], for a piece of the graph with several outputs.
pub fn backward_from_all<const N: usize>(outputs: [Tensor<2>; N], gradients: [Tensor<2>; N]) -> Gradients {
    #[cfg(feature = "gpu")]
    if gradients[0].device() != burn::tensor::Device::flex() {
        return root::<burn::backend::Cube, N>(outputs, gradients).backward();
    }
    root::<Flex, N>(outputs, gradients).backward()
}

/// One unused value, whose backward pass hands on `gradients`. burn's own can only start from ones.
fn root<B: Backend, const N: usize>(outputs: [Tensor<2>; N], gradients: [Tensor<2>; N]) -> Tensor<2>
where
    DispatchTensor: DispatchKindConversion<B> + DispatchKindConversion<Autodiff<B>>,
{
    let primitive =
        |tensor: Tensor<2>| tensor.try_into_primitive::<B>().expect("a gradient is outside the graph");
    let unused = primitive(Tensor::empty([1, 1], &gradients[0].device()));
    let gradients = gradients.map(primitive).map(Some);
    autodiff::record::<B, _, N>(Operation::Add, outputs, unused, || |_| gradients)
}
