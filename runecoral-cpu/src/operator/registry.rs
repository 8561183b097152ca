//! Operators by name.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use runecoral_model::graph::NodeDef;

use super::{
    Backward, Kernel, Node,
    tape::{Arguments, Frame},
};
use crate::error::OpResult;

/// An operator. Any function with the signature of [`prepare`](Operator::prepare) is one.
pub trait Operator: Send + Sync + 'static {
    /// Checks the node's tensors and options, sets its output shapes, and returns the kernel that
    /// computes it.
    fn prepare(&self, node: &mut Node<'_>) -> OpResult<Kernel>;
}

impl<F: Fn(&mut Node<'_>) -> OpResult<Kernel> + Send + Sync + 'static> Operator for F {
    fn prepare(&self, node: &mut Node<'_>) -> OpResult<Kernel> {
        self(node)
    }
}

/// A built-in operator: its name, a summary of the types that it takes, and how it is prepared.
pub(crate) type Row = (
    &'static str,
    &'static str,
    fn(&mut Node<'_>) -> OpResult<Kernel>,
);

/// The backward rule of the built-in operator of this name.
pub(crate) type Rule = (&'static str, fn(&Backward<'_>) -> OpResult);

/// What runs the built-in operator of this name on a tape, and gives the slots of its outputs.
pub(crate) type Tracer = (&'static str, Trace);
type Trace = fn(&mut Frame, &NodeDef, Arguments) -> OpResult<Vec<usize>>;

/// How gradients pass through an operator.
#[derive(Clone)]
pub(crate) enum Gradient {
    Rule(Arc<dyn Fn(&Backward<'_>) -> OpResult + Send + Sync>),
    /// The tape records the operators that it runs, in its place.
    Traced(Trace),
}

/// An operator in a [`Registry`].
#[derive(Clone)]
pub struct Registration {
    name: Arc<str>,
    types: Arc<str>,
    registry: Arc<str>,
    pub(crate) operator: Arc<dyn Operator>,
    pub(crate) gradient: Option<Gradient>,
    origin: Origin,
}

/// Rewrites rely on an operator's meaning, so they leave alone one that a user has replaced.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Builtin,
    User,
}

impl Registration {
    /// The name that models use, such as `CONV_2D`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A summary of the element types that it takes.
    pub fn types(&self) -> &str {
        &self.types
    }

    /// The id of the registry that it was first added to.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    /// Whether gradients can pass through it.
    pub fn has_backward(&self) -> bool {
        self.gradient.is_some()
    }
}

/// A set of operators. Later additions replace earlier ones of the same name. Clones are cheap.
///
/// [`Registry::builtin`] has everything. An application that starts from an empty registry and
/// layers only the families that it needs links only those.
#[derive(Clone)]
pub struct Registry(Arc<Contents>);

#[derive(Clone)]
struct Contents {
    id: Arc<str>,
    aliases: Vec<String>,
    documentation: String,
    operators: BTreeMap<Arc<str>, Registration>,
    layers: Vec<Registry>,
    /// The name in a call of `with_backward` that matched no operator.
    stray_rule: Option<Arc<str>>,
    revision: u64,
}

impl Registry {
    /// An empty registry, with an id such as `com.example.audio` and a sentence or two about it.
    pub fn new(id: &str, documentation: &str) -> Registry {
        Registry(Arc::new(Contents {
            id: id.into(),
            aliases: Vec::new(),
            documentation: documentation.to_owned(),
            operators: BTreeMap::new(),
            layers: Vec::new(),
            stray_rule: None,
            revision: 0,
        }))
    }

    pub(crate) fn family(name: &str, documentation: &str, rows: &[Row]) -> Registry {
        let empty = Registry::new(&format!("runecoral.{name}"), documentation).with_alias(name);
        rows.iter()
            .fold(empty, |registry, &(name, types, prepare)| {
                registry.add(name, types, Arc::new(prepare), Origin::Builtin)
            })
    }

    /// Gives built-in operators their ways of passing gradients.
    pub(crate) fn with_gradients(mut self, rules: &[Rule], tracers: &[Tracer]) -> Registry {
        for &(name, rule) in rules {
            self = self.with_gradient(name, Gradient::Rule(Arc::new(rule)));
        }
        for &(name, trace) in tracers {
            self = self.with_gradient(name, Gradient::Traced(trace));
        }
        self
    }

    #[inline(never)]
    fn with_gradient(self, name: &str, gradient: Gradient) -> Registry {
        self.change(|contents| match contents.operators.get_mut(name) {
            Some(entry) => entry.gradient = Some(gradient),
            None => contents.stray_rule = Some(name.into()),
        })
    }

    /// Fails if it was given a backward rule for an operator that it lacked.
    #[doc(hidden)]
    pub fn check_rules(&self) -> OpResult {
        if let Some(name) = &self.0.stray_rule {
            let id = self.id();
            return Err(invalid!(
                "the registry {id} was given a backward rule for {name} before any such operator"
            ));
        }
        self.layers().iter().try_for_each(Registry::check_rules)
    }

    fn change(mut self, change: impl FnOnce(&mut Contents)) -> Registry {
        static REVISIONS: AtomicU64 = AtomicU64::new(1);
        let contents = Arc::make_mut(&mut self.0);
        change(contents);
        contents.revision = REVISIONS.fetch_add(1, Relaxed);
        self
    }

    fn add(self, name: &str, types: &str, operator: Arc<dyn Operator>, origin: Origin) -> Registry {
        let registry = Arc::clone(&self.0.id);
        let entry = Registration {
            name: name.into(),
            types: types.into(),
            registry,
            operator,
            gradient: None,
            origin,
        };
        self.change(|contents| _ = contents.operators.insert(Arc::clone(&entry.name), entry))
    }

    /// Adds another name for the registry, which [`layer`](Registry::layer) finds it by.
    #[must_use]
    pub fn with_alias(self, alias: &str) -> Registry {
        self.change(|contents| contents.aliases.push(alias.to_owned()))
    }

    /// Adds `operator` under `name`. `types` tells readers what it takes.
    #[must_use]
    pub fn with_operator(self, name: &str, types: &str, operator: impl Operator) -> Registry {
        self.add(name, types, Arc::new(operator), Origin::User)
    }

    /// Gives the operator `name` a backward rule, which turns the gradients of its outputs into
    /// those of its inputs. An operator that replaces it later needs a rule of its own.
    ///
    /// ```
    /// use runecoral::ops::Registry;
    ///
    /// let registry = Registry::builtin()
    ///     .with_unary("Softsign", |x| x / (1.0 + x.abs()))
    ///     .with_backward("Softsign", |call| call.pointwise(&|x, _| (1.0 + x.abs()).powi(-2)));
    /// ```
    ///
    /// Add the operator first: a rule without one fails `ContextBuilder::load_differentiable`.
    #[must_use]
    pub fn with_backward(
        self,
        name: &str,
        rule: impl Fn(&Backward<'_>) -> OpResult + Send + Sync + 'static,
    ) -> Registry {
        self.with_gradient(name, Gradient::Rule(Arc::new(rule)))
    }

    /// Adds all the operators of `layer`.
    #[must_use]
    pub fn with_layer(self, layer: Registry) -> Registry {
        self.change(|contents| {
            contents.operators.extend(layer.0.operators.clone());
            contents.layers.push(layer);
        })
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Its other names.
    pub fn aliases(&self) -> impl Iterator<Item = &str> {
        self.0.aliases.iter().map(String::as_str)
    }

    /// What it is for.
    pub fn documentation(&self) -> &str {
        &self.0.documentation
    }

    /// Its layers, lowest first.
    pub fn layers(&self) -> &[Registry] {
        &self.0.layers
    }

    /// The registry with this id or alias: itself, or the topmost of its layers at any depth.
    pub fn layer(&self, name: &str) -> Option<&Registry> {
        if self.id() == name || self.aliases().any(|alias| alias == name) {
            return Some(self);
        }
        self.layers()
            .iter()
            .rev()
            .find_map(|layer| layer.layer(name))
    }

    /// The operator that models know as `name`.
    pub fn get(&self, name: &str) -> Option<&Registration> {
        self.0.operators.get(name)
    }

    /// All its operators, its layers' included, sorted by name.
    pub fn operators(&self) -> impl Iterator<Item = &Registration> {
        self.0.operators.values()
    }

    /// Whether the operator `name` is the one that comes with runecoral.
    #[doc(hidden)]
    pub fn is_builtin(&self, name: &str) -> bool {
        self.get(name)
            .is_some_and(|found| found.origin == Origin::Builtin)
    }

    /// The same for two registries only when their operators are.
    pub(crate) fn revision(&self) -> u64 {
        self.0.revision
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry")
            .field("id", &self.id())
            .field("layers", &self.layers())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registration")
            .field("name", &self.name)
            .field("registry", &self.registry)
            .finish_non_exhaustive()
    }
}
