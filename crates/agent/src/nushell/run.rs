//! Runs Nushell's commands. A script is made only of what Nushell itself listed; arguments arrive as JSON on its input.

use serde_json::{Map, Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::{Command, LAST_RESULT, Role};
use crate::catalog::ListedTool;
use crate::import::listing;
use crate::toolbox::ToolOutput;
use crate::{Environment, Filter, Sources};

/// The limit on a command's output, before it is truncated for the model.
const MAX_OUTPUT_BYTES: u64 = 64 << 20;
const LISTING: &str =
    "scope commands | select name description category type signatures | to json --raw --serialize";
/// Ends a script: the result as JSON for the model, and as NUON, which keeps sizes and dates, for the next call.
const RETURN: &str =
    "{kept: ($result | to nuon --serialize), shown: ($result | to json --raw --serialize)} | to json --raw";

pub(crate) struct Nushell {
    program: String,
    environment: Environment,
    globs: Vec<String>,
    commands: Vec<Command>,
}

impl Nushell {
    pub async fn start(program: &str, Sources { environment, globs, .. }: &Sources) -> Result<Self, String> {
        let (items, _) = listing::items(&run(program, environment, LISTING, "").await?)?;
        Ok(Self {
            program: program.to_owned(),
            environment: environment.clone(),
            globs: globs.clone(),
            commands: items.iter().map(Command::read).collect::<Result<_, _>>()?,
        })
    }

    pub fn list(&self, flags: &[String]) -> Vec<ListedTool> {
        self.commands.iter().map(|command| command.listed(flags)).collect()
    }

    /// Runs a command. `last` is the previous call's result, as NUON.
    pub async fn call(
        &self,
        name: &str,
        arguments: &Map<String, Value>,
        last: Option<&str>,
    ) -> Result<ToolOutput, String> {
        let command =
            self.commands.iter().find(|command| command.name == name).ok_or("Nushell has no such command")?;
        let (script, values) = command.script(arguments, last, &self.globs)?;
        let printed = run(&self.program, &self.environment, &script, &json!(values).to_string()).await?;
        // Some commands print as well as return.
        let (printed, returned) = printed.trim_end().rsplit_once('\n').unwrap_or(("", &printed));
        let returned = listing::items(returned)?.0.remove(0);
        let [shown, kept] =
            ["shown", "kept"].map(|key| returned[key].as_str().unwrap_or_default().to_owned());
        let shown = match shown.parse() {
            Ok(Value::String(text)) => text,
            Ok(Value::Null) if printed.is_empty() => "done".to_owned(),
            Ok(Value::Null) => printed.to_owned(),
            _ => shown,
        };
        Ok(ToolOutput { shown, kept })
    }
}

impl Command {
    /// The script of a call, and the values that it reads.
    fn script(
        &self,
        arguments: &Map<String, Value>,
        last: Option<&str>,
        globs: &[String],
    ) -> Result<(String, Vec<Value>), String> {
        if self.takes_code() {
            return Err("this command takes code, which is never run".into());
        }
        let is_data = |key: &String| {
            self.parameters.iter().any(|parameter| parameter.key == *key && !parameter.shape.is_code())
        };
        if let Some(key) = arguments.keys().find(|key| !is_data(key)) {
            return Err(format!("Nushell's command takes no value `{key}`"));
        }
        let mut values = Vec::new();
        let mut pass = |value: Value, conversion: &str| {
            values.push(value);
            format!("($values | get {}{conversion})", values.len() - 1)
        };
        let (mut input, mut line, mut skipped) = (String::new(), self.name.clone(), None);
        for parameter in &self.parameters {
            let (name, shape, given) = (&parameter.name, &parameter.shape, arguments.get(&parameter.key));
            let is_pattern = ["pattern", "glob", "exclude"].contains(&name.as_str())
                || [self.name.clone(), format!("{}.{}", self.name, parameter.key)]
                    .iter()
                    .any(|place| Filter::matches(globs, place));
            let wants_last = given.map_or(self.needs_input, |value| value == LAST_RESULT);
            match (parameter.role, given) {
                (Role::Input, _) if wants_last => {
                    let last = last.ok_or("it works on the last call's result, and there is none")?;
                    input = pass(last.into(), " | from nuon") + " | ";
                }
                (Role::Input, Some(value)) => input = pass(value.clone(), "") + " | ",
                (Role::Positional, None) => skipped = Some(&parameter.key),
                (Role::Positional | Role::Rest, Some(value)) => {
                    if let Some(skipped) = skipped {
                        return Err(format!("`{}` needs `{skipped}` before it", parameter.key));
                    }
                    let spread = value.as_array().filter(|_| parameter.role == Role::Rest);
                    for value in spread.map_or(std::slice::from_ref(value), Vec::as_slice) {
                        line += &format!(" {}", pass(value.clone(), &shape.conversion(value, is_pattern)));
                    }
                }
                (Role::Switch, Some(value)) if value == true => line += &format!(" --{name}"),
                (Role::Named, Some(value)) => {
                    line +=
                        &format!(" --{name} {}", pass(value.clone(), &shape.conversion(value, is_pattern)))
                }
                _ => {}
            }
        }
        Ok((format!("let values = $in | from json --strict; let result = {input}{line}; {RETURN}"), values))
    }
}

async fn run(program: &str, environment: &Environment, script: &str, input: &str) -> Result<String, String> {
    let mut command = environment.command(program);
    command.args([
        "--no-config-file",
        "--no-std-lib",
        "--error-style",
        "short",
        "--stdin",
        "--commands",
        script,
    ]);
    let mut child = command.spawn().map_err(|error| format!("`{program}` cannot be started: {error}"))?;
    let (mut stdin, stdout, stderr) =
        (child.stdin.take().expect("it is piped"), child.stdout.take(), child.stderr.take());
    // A script that fails before it reads says why on stderr.
    let feed = async move { Ok(stdin.write_all(input.as_bytes()).await.is_ok()) };
    let (_, printed, complaint) = tokio::try_join!(feed, read(stdout), read(stderr))?;
    let status = child.wait().await.map_err(|error| error.to_string())?;
    match complaint.trim() {
        _ if status.success() => Ok(printed),
        "" => Err(format!("`{program}` ended with {status}")),
        complaint => Err(complaint.to_owned()),
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> Result<String, String> {
    let mut bytes = Vec::new();
    match pipe.expect("it is piped").take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await {
        Ok(count) if count as u64 == MAX_OUTPUT_BYTES => {
            Err(format!("its output is over {} MiB", MAX_OUTPUT_BYTES >> 20))
        }
        Ok(_) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) => Err(error.to_string()),
    }
}
