//! The residual stream, whose adds wait for the norm that follows, so that one kernel can make both.

use std::sync::{Arc, Mutex};

use burn::tensor::Tensor;

use crate::Norm;

/// `skip + norm(branch)`, not yet computed.
pub struct Residual {
    pub(crate) skip: Skip,
    pub(crate) branch: Option<Branch>,
}

/// The stream where a branch leaves it.
pub struct Skip {
    pub(crate) value: Tensor<2>,
    /// Where the gradient of `value` goes, if not through the autodiff graph.
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    pub(crate) handover: Option<Handover>,
}

pub(crate) struct Branch {
    pub value: Tensor<2>,
    /// A sandwich norm, which applies before the add.
    pub norm: Option<Norm>,
}

/// Carries the stream's gradient back to the fused operation that made it, since burn gives an operation one output.
pub(crate) type Handover = Arc<Mutex<Option<Tensor<2>>>>;

impl Skip {
    /// `branch` must be a function of the normed value that came with this skip: that orders their backward passes.
    pub fn plus(self, branch: Tensor<2>, norm: Option<&Norm>) -> Residual {
        Residual { skip: self, branch: Some(Branch { value: branch, norm: norm.cloned() }) }
    }
}

impl From<Tensor<2>> for Skip {
    fn from(value: Tensor<2>) -> Self {
        Self { value, handover: None }
    }
}

impl From<Tensor<2>> for Residual {
    fn from(value: Tensor<2>) -> Self {
        Self { skip: value.into(), branch: None }
    }
}
