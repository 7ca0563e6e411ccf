//go:build wasip1

// Package abi is what the generated bindings call: WIT's generic types, and memory that the host writes to.
package abi

// The canonical ABI's discriminants.
const (
	OptionNone, OptionSome uint8 = 0, 1
	ResultOk, ResultErr    uint8 = 0, 1
)

// Option is WIT's option.
type Option[T any] struct {
	tag   uint8
	value T
}

func None[T any]() Option[T]        { return Option[T]{} }
func Some[T any](value T) Option[T] { return Option[T]{OptionSome, value} }
func (o Option[T]) Tag() uint8      { return o.tag }

// Some returns the value, or else its type's zero.
func (o Option[T]) Some() T { return o.value }

// Result is WIT's result.
type Result[T, E any] struct {
	tag uint8
	ok  T
	err E
}

func Ok[T, E any](value T) Result[T, E] { return Result[T, E]{tag: ResultOk, ok: value} }
func Err[T, E any](err E) Result[T, E]  { return Result[T, E]{tag: ResultErr, err: err} }
func (r Result[T, E]) Tag() uint8       { return r.tag }
func (r Result[T, E]) Ok() T            { return r.ok }
func (r Result[T, E]) Err() E           { return r.err }

// Tuple2 is WIT's tuple of two.
type Tuple2[A, B any] struct {
	F0 A
	F1 B
}
