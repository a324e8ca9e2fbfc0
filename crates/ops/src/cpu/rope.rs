//! RoPE: the rotation of queries and keys by position, after the QK norm of each head if the layer has one.

use burn::tensor::Tensor;

use super::{Cpu, host::Host, isa::vectorized, norm::RowNorm};
use crate::{Heads, Norm, Operation, Rotation};

impl Cpu {
    pub(super) fn rope(
        self,
        input: Tensor<2>,
        heads: Heads,
        norms: Option<&[Norm; 2]>,
        rotation: &Rotation,
    ) -> Tensor<2> {
        let (qkv, cos, sin) = (Host::of(&input), Host::of(&rotation.cos), Host::of(&rotation.sin));
        let norms = norms.map(|norms| norms.each_ref().map(|norm| RowNorm::new(self.isa, norm)));
        let (size, values) = (heads.size, (heads.query + heads.key_value) * heads.size);
        let is_key = move |head: usize| usize::from(head >= heads.query);

        let rotated = Host::from_rows(qkv.shape(), size, |normed, token, y| {
            let (x, angles) = (qkv.row(token), [cos.row(token), sin.row(token)]);
            y[values..].copy_from_slice(&x[values..]);
            for (head, (mut x, y)) in x.chunks(size).zip(y[..values].chunks_mut(size)).enumerate() {
                if let Some(norms) = &norms {
                    norms[is_key(head)].forward(x, normed);
                    x = normed;
                }
                turn(self.isa, x, angles, 1.0, y);
            }
        });
        rotated.record(Operation::Rope, [input], || {
            // A rotation alone is undone without its input.
            let normed = norms.map(|norms| (norms, self.save(&qkv)));
            move |dy| {
                [Some(Host::from_rows(dy.shape(), 2 * size, |scratch, token, dx| {
                    let (dy, angles) = (dy.row(token), [cos.row(token), sin.row(token)]);
                    let (x, turned_back) = scratch.split_at_mut(size);
                    dx[values..].copy_from_slice(&dy[values..]);
                    for (head, (dy, dx)) in dy.chunks(size).zip(dx[..values].chunks_mut(size)).enumerate() {
                        let Some((norms, saved)) = &normed else {
                            turn(self.isa, dy, angles, -1.0, dx);
                            continue;
                        };
                        turn(self.isa, dy, angles, -1.0, turned_back);
                        saved.read(token, head * size, x);
                        norms[is_key(head)].backward(x, turned_back, dx);
                    }
                }))]
            }
        })
    }
}

vectorized! {
    /// Element i of a head pairs with element i of its second half, as in the checkpoints.
    fn turn(x: &[f32], angles: [&[f32]; 2], direction: f32, y: &mut [f32]) {
        let half = angles[0].len();
        let (cos, sin) = (angles[0], &angles[1][..half]);
        let (left, right) = (&x[..half], &x[half..][..half]);
        let (y_left, y_right) = y[..2 * half].split_at_mut(half);
        for i in 0..half {
            let sin = direction * sin[i];
            y_left[i] = left[i] * cos[i] - right[i] * sin;
            y_right[i] = right[i] * cos[i] + left[i] * sin;
        }
    }
}
