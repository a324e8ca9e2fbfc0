//! The memory of one operation, and of a chain of them.

/// The bytes that an operation or a chain of operations needs, its inputs and outputs included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// What is kept from the forward pass until the backward pass.
    pub kept: u64,
    /// The peak of a forward pass that keeps nothing.
    pub forward: u64,
    /// The peak of a forward pass that keeps, with what it has kept so far.
    pub recording: u64,
    /// The peak of the backward pass, with what it still keeps.
    pub backward: u64,
    /// The largest single allocation.
    pub largest: u64,
}

impl Footprint {
    /// This chain, followed by `next`.
    pub fn then(self, next: Self) -> Self {
        Self {
            kept: self.kept + next.kept,
            forward: self.forward.max(next.forward),
            recording: self.recording.max(self.kept + next.recording),
            backward: self.backward.max(self.kept + next.backward),
            largest: self.largest.max(next.largest),
        }
    }

    /// This chain, while `bytes` more are held.
    pub fn beside(self, bytes: u64) -> Self {
        let Self { forward, recording, backward, .. } = self;
        Self { forward: forward + bytes, recording: recording + bytes, backward: backward + bytes, ..self }
    }
}
