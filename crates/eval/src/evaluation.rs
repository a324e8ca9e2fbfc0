//! From the answers of one or two models to their scores, side by side.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tooltune_chat::{Answer, AnswerError, Answerer, Dialect, ToolRunner};

use crate::clusters::clusters;
use crate::report::Misses;
use crate::task::Attempt;
use crate::{Comparison, Decisions, EvalError, Miss, Question, Suite, Tally, Verdict, require_runnable};

/// The most distinct tool counts to report one by one. More are grouped into ranges.
const MOST_TOOL_COUNTS: usize = 5;
const TOOL_RANGES: [usize; 6] = [0, 1, 2, 5, 10, 20];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Base,
    Tuned,
}

impl Role {
    pub const ALL: [Self; 2] = [Self::Base, Self::Tuned];

    pub fn name(self) -> &'static str {
        match self {
            Self::Base => "base",
            Self::Tuned => "tuned",
        }
    }
}

/// What produced a score: the adapter or served model, and the temperature.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    /// The id of the adapter, where there is one and it is known.
    pub adapter: Option<String>,
    /// The id of the served model. `None` for our engine.
    pub served: Option<String>,
    pub temperature: f32,
}

/// One model's answers to all the questions.
pub struct Answers {
    pub(crate) role: Role,
    model: String,
    pub source: Provenance,
    pub(crate) answers: Vec<Answer>,
    pub(crate) verdicts: Vec<Result<(), Verdict>>,
}

impl Answers {
    /// Questions are asked together, turn by turn. A task whose tools really run is asked alone, after a reset.
    pub fn collect(
        role: Role,
        model: &dyn Answerer,
        questions: &[Question],
        runner: Option<&dyn ToolRunner>,
        progress: &mut dyn FnMut(usize),
    ) -> Result<Self, EvalError> {
        require_runnable(questions, runner)?;
        let runner_of = |index: usize| runner.filter(|_| !questions[index].unscripted_tools().is_empty());
        let mut attempts =
            Vec::from_iter((0..).zip(questions).map(|(index, one)| Attempt::new(one, runner_of(index))));
        let (alone, together): (Vec<_>, Vec<_>) =
            (0..questions.len()).partition(|&index| runner_of(index).is_some());
        let mut finished = 0;
        for mut open in [together].into_iter().chain(alone.into_iter().map(|index| vec![index])) {
            open.first()
                .and_then(|&index| runner_of(index))
                .map_or(Ok(()), ToolRunner::reset)
                .map_err(EvalError::NotReset)?;
            let (group, mut is_first_turn) = (open.len(), true);
            while !open.is_empty() {
                let prompts = Vec::from_iter(open.iter().map(|&index| &attempts[index].conversation));
                // Progress counts first answers, so that it never goes back.
                let mut report = |done| _ = is_first_turn.then(|| progress(finished + done));
                let answers =
                    model.answer(&prompts, &mut report).map_err(|AnswerError { prompt, cause }| {
                        let question = questions[open[prompt]].id.clone();
                        EvalError::Unanswered { model: model.name(), question, cause: cause.to_string() }
                    })?;
                open.iter().zip(answers).for_each(|(&index, answer)| attempts[index].take(answer));
                open.retain(|&index| !attempts[index].is_over());
                is_first_turn = false;
            }
            finished += group;
        }
        let (answers, verdicts) = attempts.into_iter().filter_map(Attempt::outcome).unzip();
        Ok(Self { role, model: model.name(), source: Provenance::default(), answers, verdicts })
    }

    pub fn are_right(&self) -> impl Iterator<Item = bool> {
        self.verdicts.iter().map(Result::is_ok)
    }

    /// A record of each answer, for other programs.
    pub fn records<'a>(&'a self, questions: &'a [Question]) -> impl Iterator<Item = Value> + 'a {
        questions.iter().zip(&self.answers).zip(&self.verdicts).map(|((question, answer), verdict)| {
            let Answer { reasoning, text, calls, flaw, cut_off, call_probability } = answer;
            let verdict = verdict.as_ref().err();
            json!({
                "id": question.id, "category": question.category, "model": self.role, "correct": verdict.is_none(),
                "miss": verdict.map(|verdict| verdict.miss), "detail": verdict.map(|verdict| &verdict.detail),
                "reasoning": reasoning, "text": text, "calls": calls, "flaw": flaw, "cut_off": cut_off,
                "kind": answer.kind(), "expected_kind": question.expected.kind(), "call_probability": call_probability,
                "request": question.prompt.requests().last(), "expected_calls": question.expected.calls(),
            })
        })
    }

    fn tally(&self, members: &[usize], clusters: &[usize]) -> Tally {
        Tally::of(members.iter().map(|&index| (clusters[index], &self.verdicts[index])))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scores {
    pub model: String,
    #[serde(default)]
    pub source: Provenance,
    #[serde(flatten)]
    pub all: Tally,
    pub categories: BTreeMap<String, Tally>,
    pub by_tools: BTreeMap<String, Tally>,
    pub misses: BTreeMap<Miss, usize>,
    /// How many answers hit the token limit.
    pub cut_off: usize,
    /// Empty in a report of version 0.1.
    #[serde(default)]
    pub decisions: Decisions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Group {
    All,
    Category,
    Tools,
    /// Whether the questions were trained on.
    Training,
}

/// Both models' scores on one group of questions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Line {
    pub group: Group,
    pub name: String,
    pub total: usize,
    pub base: Option<Tally>,
    pub tuned: Option<Tally>,
    pub comparison: Option<Comparison>,
}

/// The scores on one suite. A model that was not asked is `None`, and then so is the comparison.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Results {
    pub suite: String,
    /// A hash of the questions and what they expect.
    #[serde(default)]
    pub suite_id: String,
    /// The number of clusters, which count as independent.
    #[serde(default)]
    pub clusters: Option<usize>,
    /// How many questions are in the training data.
    #[serde(default)]
    pub trained_on: usize,
    /// The suite's rows that were not asked, by reason.
    #[serde(default)]
    pub left_out: BTreeMap<String, usize>,
    pub base: Option<Scores>,
    pub tuned: Option<Scores>,
    pub comparison: Option<Comparison>,
    pub lines: Vec<Line>,
}

/// All that the report shows of one evaluation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Evaluation {
    pub results: Results,
    pub(crate) misses: Misses,
    /// For each question, its cluster and whether the tuned model is right. Empty in a report of version 0.1.
    #[serde(default)]
    outcomes: Vec<(usize, bool)>,
}

impl Evaluation {
    /// Scores each model's answers to a suite, which must have at least one question.
    pub fn new(suite: String, Suite { questions, left_out }: &Suite, by_model: &[Answers]) -> Self {
        let [base, tuned] = Role::ALL.map(|role| by_model.iter().find(|model| model.role == role));
        let (groups, clusters) = (groups(questions), &clusters(questions));
        let line = |(group, name, members): &(Group, String, Vec<usize>)| Line {
            group: *group,
            name: name.clone(),
            total: members.len(),
            base: base.map(|model| model.tally(members, clusters)),
            tuned: tuned.map(|model| model.tally(members, clusters)),
            comparison: base.zip(tuned).map(|(base, tuned)| {
                let answers = |&index: &usize| {
                    (clusters[index], base.verdicts[index].is_ok(), tuned.verdicts[index].is_ok())
                };
                Comparison::of(members.iter().map(answers))
            }),
        };
        let scores = |model: &Answers| {
            let tallies = |wanted| {
                groups
                    .iter()
                    .filter(|(group, ..)| *group == wanted)
                    .map(|(_, name, members)| (name.clone(), model.tally(members, clusters)))
                    .collect()
            };
            let mut misses = BTreeMap::new();
            for verdict in model.verdicts.iter().filter_map(|verdict| verdict.as_ref().err()) {
                *misses.entry(verdict.miss).or_default() += 1;
            }
            Scores {
                model: model.model.clone(),
                source: model.source.clone(),
                all: Tally::of(clusters.iter().copied().zip(&model.verdicts)),
                categories: tallies(Group::Category),
                by_tools: tallies(Group::Tools),
                misses,
                cut_off: model.answers.iter().filter(|answer| answer.cut_off).count(),
                decisions: Decisions::of(questions, &model.answers),
            }
        };
        let lines: Vec<_> = groups.iter().map(line).collect();
        let results = Results {
            suite,
            suite_id: suite_id(questions),
            clusters: Some((0..).zip(clusters).filter(|&(index, &root)| index == root).count()),
            trained_on: questions.iter().filter(|question| question.is_trained_on).count(),
            left_out: left_out.clone(),
            base: base.map(scores),
            tuned: tuned.map(scores),
            comparison: lines[0].comparison,
            lines,
        };
        let verdicts = tuned.iter().flat_map(|tuned| tuned.verdicts.iter().map(Result::is_ok));
        let outcomes = clusters.iter().copied().zip(verdicts).collect();
        Self { results, misses: Misses::gather(questions, by_model), outcomes }
    }

    /// This evaluation's tuned model against `other`'s, question by question. `None` unless both have the outcomes of the
    /// same questions.
    pub fn against(&self, other: &Self) -> Option<Comparison> {
        let is_paired =
            self.results.suite_id == other.results.suite_id && self.outcomes.len() == other.outcomes.len();
        let pairs = self.outcomes.iter().zip(&other.outcomes);
        let answers = pairs.map(|(&(cluster, ours), &(_, theirs))| (cluster, theirs, ours));
        (is_paired && !self.outcomes.is_empty()).then(|| Comparison::of(answers))
    }
}

impl Results {
    pub fn scores(&self, role: Role) -> Option<&Scores> {
        if role == Role::Base { self.base.as_ref() } else { self.tuned.as_ref() }
    }

    /// The line for all questions if the tuned model is worse there, or else a category that is significantly worse.
    pub fn regression(&self) -> Option<&Line> {
        self.lines.iter().find(|line| {
            line.comparison.is_some_and(|change| {
                change.lost > change.gained
                    && (line.group == Group::All || line.group == Group::Category && change.significant)
            })
        })
    }

    /// Whether `later` asks the same models the same questions, and so replaces these results in a report.
    pub fn is_repeated_by(&self, later: &Self) -> bool {
        let is_asked_again = |role| {
            self.scores(role).is_none_or(|own| {
                later
                    .scores(role)
                    .is_some_and(|scores| (&scores.model, &scores.source) == (&own.model, &own.source))
            })
        };
        self.suite_id == later.suite_id && Role::ALL.into_iter().all(is_asked_again)
    }
}

fn suite_id(questions: &[Question]) -> String {
    let mut hash = Sha256::new();
    for Question { prompt, expected, .. } in questions {
        hash.update(json!([prompt.to_json(Dialect::Ollama), expected.to_string()]).to_string());
    }
    hex::encode(&hash.finalize()[..8])
}

/// The groups to report: all questions, each category, each tool count, and trained-on or not if any were.
fn groups(questions: &[Question]) -> Vec<(Group, String, Vec<usize>)> {
    fn by<K: Ord>(questions: &[Question], key: impl Fn(&Question) -> K) -> BTreeMap<K, Vec<usize>> {
        let mut members = BTreeMap::<K, Vec<usize>>::new();
        questions
            .iter()
            .enumerate()
            .for_each(|(index, question)| members.entry(key(question)).or_default().push(index));
        members
    }
    let offered = |question: &Question| question.prompt.tools.len();
    let mut by_tools = by(questions, offered);
    if by_tools.len() > MOST_TOOL_COUNTS {
        by_tools = by(questions, |question| TOOL_RANGES.partition_point(|&least| least <= offered(question)));
    }
    let name = |members: &[usize]| {
        let counts = || members.iter().map(|&index| offered(&questions[index]));
        match [counts().min(), counts().max()].map(Option::unwrap_or_default) {
            [1, 1] => "1 tool".to_owned(),
            [least, most] if least == most => format!("{least} tools"),
            [least, most] => format!("{least} to {most} tools"),
        }
    };
    let mut groups = vec![(Group::All, "all".to_owned(), Vec::from_iter(0..questions.len()))];
    groups.extend(
        by(questions, |question| question.category.clone())
            .into_iter()
            .map(|(name, members)| (Group::Category, name, members)),
    );
    groups.extend(by_tools.into_values().map(|members| (Group::Tools, name(&members), members)));
    if questions.iter().any(|question| question.is_trained_on) {
        let name = |is_trained_on| if is_trained_on { "in the training data" } else { "not trained on" };
        let parts = by(questions, |question| question.is_trained_on).into_iter();
        groups.extend(
            parts.map(|(is_trained_on, members)| (Group::Training, name(is_trained_on).to_owned(), members)),
        );
    }
    groups
}
