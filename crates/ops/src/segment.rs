//! Runs the backward pass of one piece of a model, as activation checkpointing needs.

use burn::{
    backend::{Autodiff, Backend, DispatchKindConversion, DispatchTensor, Flex},
    tensor::{Gradients, Tensor},
};

use crate::{Operation, autodiff};

/// As `output.backward()`, given the gradient of the loss with respect to `output`.
pub fn backward_from(output: Tensor<2>, gradient: Tensor<2>) -> Gradients {
    #[cfg(feature = "gpu")]
    if gradient.device() != burn::tensor::Device::flex() {
        return root::<burn::backend::Cube>(output, gradient).backward();
    }
    root::<Flex>(output, gradient).backward()
}

/// One unused value, whose backward pass hands on `gradient`. burn's own can only start from ones.
fn root<B: Backend>(output: Tensor<2>, gradient: Tensor<2>) -> Tensor<2>
where
    DispatchTensor: DispatchKindConversion<B> + DispatchKindConversion<Autodiff<B>>,
{
    let [unused, gradient] = [Tensor::empty([1, 1], &gradient.device()), gradient]
        .map(|tensor| tensor.try_into_primitive::<B>().expect("a gradient is outside the graph"));
    autodiff::record::<B, _, 1>(Operation::Add, [output], unused, || |_| [Some(gradient)])
}
