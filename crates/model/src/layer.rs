//! One decoder layer on the device, built as the architecture describes it.

use burn::tensor::{Device, Tensor};
use tooltune_ops::{Activation, Engine, Frozen, Heads, Lora, Nf4, Norm, Recomputable, Rotation};
use tooltune_weights::{
    Attention, Base, Bf16Matrix, Checkpoint, Matrix, NF4_LEVELS, Norm as Role, Result, nested_levels,
};

use crate::adapters::Group;

pub(crate) struct Layer {
    /// Each group's frozen matrices, in the order of [`Group::ALL`].
    projections: Vec<Vec<Frozen>>,
    heads: Heads,
    activation: Activation,
    before_attention: Norm,
    query_and_key: Option<[Norm; 2]>,
    after_attention: Option<Norm>,
    before_mlp: Norm,
    after_mlp: Option<Norm>,
}

impl Layer {
    pub(crate) fn load(checkpoint: &Checkpoint, index: usize, base: Base, device: &Device) -> Result<Self> {
        let architecture = checkpoint.architecture();
        let layer = &architecture.layers[index];
        let group = |group: Group| {
            let matrices = group.projections().iter().map(|&which| checkpoint.projection(index, which, base));
            matrices.map(|matrix| Ok(freeze(matrix?, device))).collect()
        };
        let norm = |which| {
            checkpoint.norm(index, which).map(|gain| Norm::new(gain, architecture.rms_norm_eps, device))
        };
        let optional_norm = |which| layer.has(which).then(|| norm(which)).transpose();
        Ok(Self {
            projections: Group::ALL.into_iter().map(group).collect::<Result<_>>()?,
            heads: heads(&layer.attention),
            activation: match layer.mlp.activation {
                tooltune_weights::Activation::Silu => Activation::Silu,
                tooltune_weights::Activation::GeluTanh => Activation::GeluTanh,
            },
            before_attention: norm(Role::PreAttention)?,
            query_and_key: if layer.qk_norm() { Some([norm(Role::Q)?, norm(Role::K)?]) } else { None },
            after_attention: optional_norm(Role::PostAttention)?,
            before_mlp: norm(Role::PreMlp)?,
            after_mlp: optional_norm(Role::PostMlp)?,
        })
    }

    /// The first half of the layer. `x` is `[tokens, hidden]`. Given `wanted`, the result has only those rows.
    pub(crate) fn attention(
        &self,
        ops: &Engine,
        x: Tensor<2>,
        rotation: &Rotation,
        attend: impl FnOnce(Tensor<2>) -> Recomputable,
        wanted: Option<&[u32]>,
        mut lora: impl FnMut(Group) -> Option<Lora>,
    ) -> Tensor<2> {
        let mut project = |x, group: Group| ops.linear(x, &self.projections[group as usize], lora(group));
        let qkv = project(ops.rms_norm(x.clone(), &self.before_attention), Group::Qkv);
        let attended = attend(ops.rope(qkv, self.heads, self.query_and_key.as_ref(), rotation));
        let (attended, x) = match wanted {
            Some(rows) => (ops.select(attended.into_tensor(), rows).into(), ops.select(x, rows)),
            None => (attended, x),
        };
        add_residual(ops, x, project(attended, Group::Output), self.after_attention.as_ref())
    }

    /// The second half of the layer, which treats each token alone.
    pub(crate) fn mlp(
        &self,
        ops: &Engine,
        x: Tensor<2>,
        mut lora: impl FnMut(Group) -> Option<Lora>,
    ) -> Tensor<2> {
        let mut project = |x, group: Group| ops.linear(x, &self.projections[group as usize], lora(group));
        let gate_up = project(ops.rms_norm(x.clone(), &self.before_mlp), Group::GateUp);
        add_residual(
            ops,
            x,
            project(ops.gated(gate_up, self.activation), Group::Down),
            self.after_mlp.as_ref(),
        )
    }
}

pub(crate) fn heads(attention: &Attention) -> Heads {
    Heads { query: attention.heads, key_value: attention.key_value_heads, size: attention.head_dim }
}

fn add_residual(ops: &Engine, x: Tensor<2>, branch: Tensor<2>, norm: Option<&Norm>) -> Tensor<2> {
    match norm {
        Some(norm) => ops.add(x, ops.rms_norm(branch, norm).into_tensor()),
        None => ops.add(x, branch),
    }
}

pub(crate) fn freeze(matrix: Matrix, device: &Device) -> Frozen {
    match matrix {
        Matrix::Bf16(Bf16Matrix { rows, cols, values }) => Frozen::bf16([rows, cols], values, device),
        Matrix::Nf4(matrix) => {
            let packed = Nf4 {
                codes: matrix.codes,
                levels: NF4_LEVELS,
                scale_codes: matrix.absmax,
                scale_levels: *nested_levels(),
                group_scales: matrix.nested_absmax,
                scale_offset: matrix.nested_offset,
            };
            Frozen::nf4([matrix.rows, matrix.cols], packed, device)
        }
    }
}
