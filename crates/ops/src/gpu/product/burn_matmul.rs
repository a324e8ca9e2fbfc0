//! Products by cubek, the library behind burn's matmul, on a fixed tiling.
//!
//! Left to itself it picks a kernel by the shape, so rows of new lengths would compile new ones, and it
//! rounds f32 factors to TF32.

use cubecl::prelude::*;
use cubek_matmul::{
    definition::{MatmulElems, MatmulGlobalElems, MatmulProblem, MatmulSetupError},
    launch::launch_ref,
    multi_level::{
        Strategy,
        components::{stage::PartitionBuffering, tile::TileMatmulKind},
        definition::{BatchMatmulBlueprint, TilingScheme},
    },
    routine::BlueprintStrategy::Forced,
};
use cubek_std::InputBinding;

use super::{View, Write};
use crate::gpu::Gpu;

impl Gpu {
    pub(super) fn burn_product(&self, left: &View, right: &View, out: &View, write: Write) {
        if write == Write::Add {
            let term = View::of(&self.empty(out.window.shape, out.matrix.dtype()));
            self.burn_product(left, right, &term, Write::Replace);
            return self.add_to(&term, out);
        }
        if let Err(error) = self.launch_matmul(left, right, out) {
            panic!("burn's matmul refuses {:?} by {:?}: {error}", left.window, right.window);
        }
    }

    fn launch_matmul(&self, left: &View, right: &View, out: &View) -> Result<(), Box<MatmulSetupError>> {
        let types =
            MatmulGlobalElems { lhs: left.matrix.elem(), rhs: right.matrix.elem(), out: out.matrix.elem() };
        let [left, right, out] = [left, right, out].map(binding);
        let problem = MatmulProblem::from_shapes_and_strides(
            left.shape.clone(),
            right.shape.clone(),
            out.shape.clone(),
            left.strides.clone(),
            right.strides.clone(),
            out.strides.clone(),
            types.clone(),
            AddressType::U32,
            None,
            None,
        )?;
        let (left, right) = (InputBinding::new(left, types.lhs), InputBinding::new(right, types.rhs));
        let strategy = self.strategy(&problem).into();
        Ok(launch_ref(&strategy, &self.client, left, right, out, &mut MatmulElems::from_globals(&types))?)
    }

    fn strategy(&self, problem: &MatmulProblem) -> Strategy {
        let hardware = &self.client.properties().hardware;
        let blueprint = |kind, [tile, tiles, workers]: [(u32, u32, u32); 3], plane| {
            let tiling = TilingScheme::builder()
                .with_tile_size(tile.into())
                .with_partition_size(tiles.into())
                .with_stage_size(workers.into());
            let tiling = tiling.build().expect("the tiling is complete");
            let builder = BatchMatmulBlueprint::builder(kind, tiling, plane, problem);
            // The rows are tokens: whether they fill their last tile must not make another kernel.
            let blueprint = builder.partition_buffering(PartitionBuffering::Single).build();
            BatchMatmulBlueprint { check_m_bounds: true, ..blueprint }
        };
        if let Some(tile) = self.tensor_core_side().map(|side| side as u32) {
            // Four planes make 128 x 128 outputs on CUDA. Smaller tiles are lavapipe's, which compiles many too slowly.
            let tiles = if tile == 16 { (2, 8, 2) } else { (1, 2, 2) };
            let tiling = [(tile, tile, tile), tiles, (4, 1, 1)];
            return Strategy::SimpleCyclicCmma(Forced(blueprint(
                TileMatmulKind::Cmma,
                tiling,
                hardware.plane_size_max,
            )));
        }
        // A tile holds whole vectors.
        let tile = self.client.io_optimized_vector_sizes(self.dtype.size()).fold(4, usize::max) as u32;
        let tiling = [(tile, tile, tile), (1, 1, 2), (16, 8, 1)];
        Strategy::SimpleUnit(Forced(blueprint(TileMatmulKind::Register, tiling, hardware.plane_size_min)))
    }

    fn add_to(&self, term: &View, total: &View) {
        let (window, cols) = (total.window, total.window.shape[1]);
        let size = self.vector_size(total.matrix.dtype(), &[window.offset, window.stride, cols]);
        let (count, dim) = self.spread(term.matrix.len() / size);
        let [offset, stride, width] = [window.offset, window.stride, cols].map(|elements| elements / size);
        let (elem, term, total) = (term.matrix.elem(), term.matrix.arg(), total.matrix.arg());
        add_to::launch(&self.client, count, dim, size, term, total, offset, stride, width, elem);
    }
}

fn binding(view: &View) -> TensorBinding {
    let View { matrix, window } = view;
    let handle = matrix.handle().clone().offset_start((window.offset * matrix.dtype().size()) as u64);
    // SAFETY: a view's window is inside its matrix.
    unsafe { TensorBinding::from_raw_parts(handle, window.strides().into(), window.shape.into()) }
}

#[cube(launch)]
fn add_to<E: Float, N: Size>(
    term: &[Vector<E, N>],
    total: &mut [Vector<E, N>],
    offset: usize,
    stride: usize,
    width: usize,
    #[define(E)] _elem: ElemType,
) {
    if ABSOLUTE_POS < term.len() {
        let at = offset + ABSOLUTE_POS / width * stride + ABSOLUTE_POS % width;
        let sum = Vector::<f32, N>::cast_from(total[at]) + Vector::<f32, N>::cast_from(term[ABSOLUTE_POS]);
        total[at] = Vector::cast_from(sum);
    }
}
