//! How an operator refuses.

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use runecoral_model::error::GraphError as OpError;

/// The result of preparing or running an operator.
pub type OpResult<T = ()> = Result<T, OpError>;

/// Evaluates `$body` with `$alias` as whichever of the listed types holds the operand's elements,
/// and refuses any other type.
macro_rules! with_type {
    ($operand:expr, $alias:ident in [$($type:ty),*] => $body:expr) => {
        match $operand.element_type().storage() {
            $(<$type as runecoral_model::tensor::TensorElement>::ELEMENT_TYPE => {
                type $alias = $type;
                $body
            })*
            _ => Err(unsupported!("the type of {}", $operand)),
        }
    };
}

/// Operators may be a user's, and their panic should not take the application with it.
#[inline(always)]
pub(crate) fn contain_panic<T>(operator: impl FnOnce() -> OpResult<T>) -> OpResult<T> {
    catch_unwind(AssertUnwindSafe(operator)).unwrap_or_else(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(panic.downcast_ref::<&str>().copied());
        Err(invalid!("it panicked: {}", message.unwrap_or("no message")))
    })
}
