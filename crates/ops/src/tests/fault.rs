//! What the guard lets through. `crates/cli/tests/cli/cuda.rs` gives it real faults, on the emulated card.

use std::panic::{self, AssertUnwindSafe};

use crate::{Engine, Frozen, Precision, fault::panic_message};

#[test]
fn a_bug_within_the_guard_is_still_a_panic() {
    let engine = Engine::cpu(Precision::F32);
    assert_eq!(engine.guard(|| 7).unwrap(), 7);
    let caught = panic::catch_unwind(AssertUnwindSafe(|| engine.guard(|| panic!("row {} is missing", 3))));
    assert_eq!(panic_message(&*caught.unwrap_err()), Some("row 3 is missing"));
}

#[test]
fn memory_that_the_host_refuses_is_an_error_and_the_engine_works_on() {
    let engine = Engine::cpu(Precision::F32);
    let width = 1 << 24;
    let table = Frozen::bf16([1, width], vec![half::bf16::ONE; width], &engine.device());
    // 256 TiB, which is more than an address space holds.
    let fault = engine.guard(|| engine.embed(&table, &vec![0; 1 << 22], 1.0)).unwrap_err();
    assert!(fault.is_out_of_memory() && fault.to_string().contains("train.memory_limit"), "{fault}");
    assert_eq!(engine.embed(&table, &[0], 1.0).dims(), [1, width]);
}
