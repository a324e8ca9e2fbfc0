//! Finding a CUDA card.

use super::{Gpu, GpuError};
use crate::Precision;

pub(crate) fn open(_index: usize, _precision: Precision) -> Result<Gpu, GpuError> {
    todo!()
}
