//! How an operator refuses.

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
