//! Runs that are killed or interrupted.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{SIGHUP, SIGINT, SIGTERM, Signal, kill};
use nix::unistd::Pid;

use crate::sandbox::{RUN, SMALL_RUN_STEPS, Sandbox, TUNE, assert_says, finish};

/// A `tune train` in the background, killed when dropped.
struct Trainer(Child);

impl Trainer {
    fn start(sandbox: &Sandbox, options: &str) -> Self {
        Self::spawn(sandbox.command(&format!("train {options}")))
    }

    fn spawn(mut command: Command) -> Self {
        Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    /// Returns once `moment` has come, or the run has ended well.
    fn wait_for(&mut self, moment: impl Fn() -> bool) {
        while !moment() {
            if let Some(status) = self.0.try_wait().unwrap() {
                return assert!(status.success(), "{status}");
            }
            sleep(Duration::from_micros(100));
        }
    }

    fn send(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    /// Returns the exit status.
    fn stop_with(mut self, signal: Signal) -> Option<i32> {
        self.send(signal);
        self.0.wait().unwrap().code()
    }
}

impl Drop for Trainer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn steps_logged(sandbox: &Sandbox, run: &str) -> u64 {
    let metrics = fs::read(sandbox.path(&format!("{run}/metrics.jsonl"))).unwrap_or_default();
    metrics.iter().filter(|&&byte| byte == b'\n').count() as u64
}

fn with_unbroken_run(save_every: usize) -> Sandbox {
    let sandbox = Sandbox::with_small_run();
    sandbox.write(
        "tune.toml",
        sandbox.text("tune.toml").replace("save_every = 2", &format!("save_every = {save_every}")),
    );
    sandbox.ok("train --set train.keep_last=9");
    let steps = sandbox.metrics(RUN).into_iter().map(|line| line["step"].as_u64().unwrap());
    assert!(steps.eq(1..=SMALL_RUN_STEPS));
    sandbox
}

#[track_caller]
fn assert_ends_as_unbroken(sandbox: &Sandbox, run: &str) -> String {
    let stderr = sandbox.ok(&format!("train --set train.out={run}")).stderr;
    assert_eq!(sandbox.metrics(run), sandbox.metrics(RUN), "{run}");
    assert!(sandbox.adapter(run) == sandbox.adapter(RUN), "{run} has another adapter");
    stderr
}

#[test]
fn a_run_killed_after_any_step_ends_as_an_unbroken_one() {
    let sandbox = with_unbroken_run(2);
    let mut resumed_mid_epoch = 0;
    for step in 0..=SMALL_RUN_STEPS {
        let run = format!("killed-{step}");
        let started = || sandbox.path(&run).join("config.toml").exists();
        Trainer::start(&sandbox, &format!("--set train.out={run}"))
            .wait_for(|| started() && steps_logged(&sandbox, &run) >= step);
        let stderr = assert_ends_as_unbroken(&sandbox, &run);
        // Step 4 opens the second epoch, and step 8 leaves only the last, partial step.
        resumed_mid_epoch += ["Resuming after step 4", "Resuming after step 8"]
            .iter()
            .filter(|line| stderr.contains(*line))
            .count();
    }
    assert!(resumed_mid_epoch > 0);
}

#[test]
fn a_run_killed_again_and_again_while_saving_ends_as_an_unbroken_one() {
    let sandbox = with_unbroken_run(1);
    let mut kills_in_a_write = 0;
    // A checkpoint is written, and deleted, under `.partial`. The delays spread the kills over its files.
    for delay in [0, 300, 700, 1500, 3000, 6000].map(Duration::from_micros) {
        let run = format!("killed-{delay:?}");
        let options = format!("--set train.out={run} --set train.keep_last=1");
        let writing = || sandbox.path(&run).join(".partial").exists();
        for step in (1..=SMALL_RUN_STEPS).step_by(2) {
            let mut trainer = Trainer::start(&sandbox, &options);
            trainer.wait_for(|| steps_logged(&sandbox, &run) >= step && writing());
            sleep(delay);
            drop(trainer);
            kills_in_a_write += usize::from(writing());
        }
        assert_ends_as_unbroken(&sandbox, &run);
    }
    println!("{kills_in_a_write} kills landed in a write");
    assert!(kills_in_a_write > 0);
}

#[test]
fn half_written_checkpoints_and_a_torn_line_are_passed_over() {
    let sandbox = with_unbroken_run(2);
    finish(Command::new("cp").arg("-R").args([sandbox.path(RUN), sandbox.path("torn")]), 0);
    let cut = |file: &str, lost: usize| {
        let bytes = sandbox.read(file);
        sandbox.write(file, &bytes[..bytes.len() - lost]);
    };
    // The final adapter was never renamed, step 9 is an empty folder, and steps 8 and 6 each lack a piece.
    fs::rename(sandbox.path("torn/adapter"), sandbox.path("torn/.partial")).unwrap();
    fs::remove_dir_all(sandbox.path("torn/step-9")).unwrap();
    fs::create_dir(sandbox.path("torn/step-9")).unwrap();
    cut("torn/step-8/adapter/adapter_model.safetensors", 100);
    fs::remove_dir_all(sandbox.path("torn/step-6/second-moment")).unwrap();
    cut("torn/metrics.jsonl", 20);

    let stderr = assert_ends_as_unbroken(&sandbox, "torn");
    assert_says(&stderr, &["torn/step-9", "torn/step-8", "torn/step-6", "Resuming after step 4"]);
    assert!(!sandbox.path("torn/.partial").exists());
}

#[test]
fn a_signal_saves_the_step_reached_and_the_run_goes_on_from_it() {
    let sandbox = Sandbox::with_small_run();
    let stop_after = |run: &str, steps: u64, signal: Signal| {
        let endless =
            format!("--set train.out={run} --set train.max_steps=20000 --set train.save_every=20000");
        let mut trainer = Trainer::start(&sandbox, &endless);
        trainer.wait_for(|| steps_logged(&sandbox, run) >= steps);
        assert_eq!(trainer.stop_with(signal), Some(130));
        let reached = steps_logged(&sandbox, run);
        assert!(sandbox.path(&format!("{run}/step-{reached}/adapter")).is_dir(), "{:?}", sandbox.list(run));
        assert!(!sandbox.path(run).join("adapter").exists());
        reached
    };
    let first = stop_after("stopped", 2, SIGINT);
    let so_far = sandbox.text("stopped/metrics.jsonl");
    let second = stop_after("stopped", first + 3, SIGTERM);
    assert!(sandbox.text("stopped/metrics.jsonl").starts_with(&so_far), "no step was taken twice");

    stop_after("unbroken", second, SIGINT);
    assert_eq!(sandbox.metrics("stopped"), sandbox.metrics("unbroken")[..second as usize]);
    assert_says(&sandbox.fails("train --set train.out=stopped"), &["train.max_steps: was 20000"]);
}

#[test]
fn under_nohup_a_hangup_does_not_end_the_run() {
    let sandbox = Sandbox::with_small_run();
    let mut nohup = Command::new("nohup");
    nohup.arg(TUNE);
    let mut trainer = Trainer::spawn(sandbox.confine(nohup, "train --set train.max_steps=20000"));
    trainer.wait_for(|| steps_logged(&sandbox, RUN) >= 1);
    trainer.send(SIGHUP);
    let then = steps_logged(&sandbox, RUN);
    trainer.wait_for(|| steps_logged(&sandbox, RUN) >= then + 10);
    assert_eq!(trainer.stop_with(SIGTERM), Some(130));
}
