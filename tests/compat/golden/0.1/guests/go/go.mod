module example.com/promise

go 1.26
