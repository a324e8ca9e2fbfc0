//! RoPE: the rotation of queries and keys by position, after the norm of each head if the layer has one.

use burn::tensor::Tensor;

use super::{Cpu, host::Host, isa::vectorized, norm::RowNorm};
use crate::{HeadNorms, Heads, Operation, Rotation};

impl Cpu {
    pub(super) fn rope(
        self,
        input: Tensor<2>,
        heads: Heads,
        norms: Option<&HeadNorms>,
        rotation: &Rotation,
    ) -> Tensor<2> {
        let (qkv, cos, sin) = (Host::of(&input), Host::of(&rotation.cos), Host::of(&rotation.sin));
        let value_norm =
            norms.filter(|norms| norms.values).map(|norms| RowNorm::new(self.isa, &norms.key).unweighted());
        let norms = norms.map(|norms| [&norms.query, &norms.key].map(|norm| RowNorm::new(self.isa, norm)));
        let (size, values) = (heads.size, (heads.query + heads.key_value) * heads.size);
        let is_key = move |head: usize| usize::from(head >= heads.query);

        let rotated = Host::from_rows(qkv.shape(), size, |normed, token, y| {
            let (x, angles) = (qkv.row(token), [cos.row(token), sin.row(token)]);
            for (x, y) in x[values..].chunks(size).zip(y[values..].chunks_mut(size)) {
                match &value_norm {
                    Some(norm) => norm.forward(x, y),
                    None => y.copy_from_slice(x),
                }
            }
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
                    for first in (values..dy.len()).step_by(size) {
                        let (dy, dx) = (&dy[first..][..size], &mut dx[first..][..size]);
                        let Some((norm, (_, saved))) = value_norm.as_ref().zip(normed.as_ref()) else {
                            dx.copy_from_slice(dy);
                            continue;
                        };
                        saved.read(token, first, x);
                        norm.backward(x, dy, dx);
                    }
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
